"""The backend's passes: each decision that changes the graph, and so shows in the stepper."""
