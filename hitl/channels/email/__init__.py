"""The email channel. Each mail goes to one person, and is sent by a job of its own."""
