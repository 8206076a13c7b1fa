"""From the user's runs to a fitted posterior."""
