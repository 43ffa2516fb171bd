"""SQL, read as PostgreSQL reads it. What is shown is the original, with other white space."""
