"""Region time series: reading, parcellation, quality control, cleaning and connectivity."""
