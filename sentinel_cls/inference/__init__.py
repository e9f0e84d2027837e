"""Prediction for chips and scenes. Imports torch only for a torch model."""
