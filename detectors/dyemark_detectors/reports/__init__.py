"""A finding as one page for people who do not trust us."""
