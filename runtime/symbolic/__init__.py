"""Runs host code once on symbols, and generates straight Python that does the same for any other sizes.

`symbols` are numbers that note what is done with them. `path` collects one run's conditions and effects, as
`expressions` that `integers` has simplified. `tree` joins the paths of many runs into one function. Nothing here knows
of tensors or kernels.

May import: nothing of ours.
"""
