"""One value to storage and back: whole, in parts, or streamed."""
