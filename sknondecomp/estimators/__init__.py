"""What users fit. The estimators are imported from `sknondecomp` itself."""
