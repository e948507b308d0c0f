"""What changed the fleet: each state-changing command, and each worker that joined or left."""
