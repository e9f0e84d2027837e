"""The ResNet34, its initial weights, and the saved model."""
