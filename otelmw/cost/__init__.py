"""Reading usage from model replies, and pricing it."""
