"""Questions that an emulator answers."""
