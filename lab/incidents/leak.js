// Loaded into n8n with --require. Once a file named `leak` is in its folder, it keeps that many bytes more
// each second, as a node with a cache that nothing empties would.
const fs = require('fs');

const kept = [];
setInterval(() => {
	const path = `${process.env.N8N_USER_FOLDER}/leak`;
	if (!fs.existsSync(path)) return;
	kept.push(new Array(Math.round(Number(fs.readFileSync(path, 'utf8')) / 8)).fill(0.5));
}, 1000).unref();
