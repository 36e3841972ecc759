"""What runs and models store on disk."""
