"""The parts of the row `survey`. Each times one kind of thing, at one of two sizes."""
