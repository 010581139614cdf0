"""Forms and live views on stock ipywidgets."""
