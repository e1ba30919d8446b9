//! Tests of the `phasemill` binary, used as a person would use it, with real servers that each test starts.
//!
//! Beside the product's own needs, they take the Debian packages csmith, libcsmith-dev, zlib1g-dev,
//! libstb-dev, llvm-22, gcc and rabbitmq-server. Whatever is missing fails a test.

mod harness;

mod agents;
mod bundled;
mod cluster;
mod commands;
mod config;
mod confinement;
mod constprop;
mod corpus;
mod counts;
mod deploy;
mod docs;
mod doctor;
mod export;
mod failures;
mod fast_path;
mod faults;
mod findings;
mod flow_graphs;
mod full_disk;
mod generate;
mod identity;
mod import;
mod importers;
mod local;
mod logs;
mod manifest;
mod monitor;
mod operations;
mod opt;
mod package;
mod pipelines;
mod policies;
mod probe;
mod reuse;
mod roles;
mod runs;
mod runtime;
mod sandbox;
mod servers;
mod size;
mod source;
mod spaces;
mod speculative;
mod static_features;
mod targets;
mod threads;
mod tls;
mod tune;
mod verify;
mod workers;
