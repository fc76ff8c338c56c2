"""The one replay buffer, and how sequences are drawn from it."""
