"""Arrow: its types as fields, its buffers as rows, and its IPC files."""
