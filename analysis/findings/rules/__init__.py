"""A file for each rule, named after it, with `find(context)` or `find_among_ranks(ranks, findings)`."""
