"""Pictures, plots and self-contained pages."""
