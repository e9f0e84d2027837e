"""Any file -> named bands of reflectance, with georeferencing. No torch."""
