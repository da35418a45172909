"""Models in the formats that other tools run."""
