"""What each service on this host could give up, found with no DAMON and no page moved."""
