"""What the inspector shows, worked out as plain data with no widget."""
