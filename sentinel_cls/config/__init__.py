"""The settings, and every rule of precedence between them."""
