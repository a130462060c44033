"""The types of NumPy, pandas and Arrow as plain data that can be stored."""
