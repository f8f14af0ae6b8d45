"""What omnistat-lite costs, beside its peers in the same run."""
