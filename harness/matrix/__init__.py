"""From TOML to cells. Nothing here looks at the host's compilers."""
