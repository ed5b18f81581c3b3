"""safetensors files, and the checkpoints that several of them make."""
