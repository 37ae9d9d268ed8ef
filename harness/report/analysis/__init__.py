"""Works out what all reports share: the headline, the groups of failures and their evidence."""
