"""Learning from live calls, each of which is launched once. docs/live.md is its manual."""
