"""Saves the GcpCredentials block, from the key that MARTFLOW_GCP_KEY_FILE names, and MARTFLOW_REPOSITORY_TOKEN."""

import sys

from martflow.blocks import save

if __name__ == "__main__":
    save("credentials", dry_run="--dry-run" in sys.argv)
