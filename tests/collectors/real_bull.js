// Queues and takes jobs with the Bull and ioredis that n8n ships, set up as n8n sets them up.
// Argument: {redis or cluster, prefix, pool, concurrency, jobs: [[priority, seconds ago], ...]} as JSON.
const Bull = require('bull');
const Redis = require('ioredis');
const { poolQueueName } = require('n8n/dist/scaling/queue-name.js');

const { redis, cluster, prefix, pool, concurrency, jobs } = JSON.parse(process.argv[2]);
const common = { enableReadyCheck: false, maxRetriesPerRequest: null };
const createClient = () =>
	cluster ? new Redis.Cluster(cluster, { redisOptions: common }) : new Redis({ ...common, ...redis });

async function main() {
	const queue = new Bull(poolQueueName(pool), { prefix, createClient });
	queue.on('global:progress', () => {});
	let id = 0;
	for (const [priority, ago] of jobs) {
		const options = { priority, timestamp: Date.now() - ago * 1000, removeOnComplete: true };
		await queue.add('job', { executionId: String(++id), workflowId: 'w' }, options);
	}
	queue.process('job', concurrency, () => new Promise(() => {}));
}
main();
