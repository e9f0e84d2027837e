"""Fine-tuning, on one device or many. Imports without rasterio or MLflow."""
