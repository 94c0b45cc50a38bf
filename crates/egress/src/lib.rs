//! Decides and carries outbound traffic, and puts secrets into it.
