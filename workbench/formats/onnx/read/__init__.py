"""From a file's nodes and weights to a graph, with a record of the file for saving it again."""
