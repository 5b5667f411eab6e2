"""One module for each thing that pintpot is measured against."""
