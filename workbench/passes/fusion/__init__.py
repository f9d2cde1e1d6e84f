"""The passes that recognise a layer in its parts, or fold its neighbours into it."""
