"""How tensors are stored: levels, the formats built from them, and the buffers that result."""
