"""Python values to Arrow or JSON data and back, exactly."""
