-- Runs at PostgreSQL's first start. n8n is no superuser, so it cannot take the connections reserved for one.
\getenv password N8N_POSTGRES_PASSWORD
CREATE ROLE n8n LOGIN PASSWORD :'password';
CREATE DATABASE n8n OWNER n8n;
