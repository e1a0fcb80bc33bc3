"""Making models. The daemon never imports this package."""
