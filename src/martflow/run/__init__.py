"""Internal. A run: its preparation, its loop, and each mart's build. It needs only a way to start a task."""
