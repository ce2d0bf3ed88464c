"""The other columns of a table: how their cells are read, and the model that learns from them beside the network."""
