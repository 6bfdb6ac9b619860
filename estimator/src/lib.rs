//! Samples in, predicted peak and pool out.
