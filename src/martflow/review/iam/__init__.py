"""What an account needs on Google Cloud. `martflow iam` prints it, and `doctor` tries it."""
