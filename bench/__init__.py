"""The benchmarks: Phasemill and its peers, timed side by side. `./x bench --help` lists the rows."""
