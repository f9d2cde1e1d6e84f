"""The `workbench` command. Each module here is one subcommand."""
