"""A file for each rule, named after it, with `find(scene)` or `find_among_ranks(ranks, findings)`."""
