// The round trip that ../doc.go describes, in KafkaJS.
const { Kafka } = require('kafkajs')

// It logs to standard output unless told otherwise.
const kafka = new Kafka({ brokers: [process.argv[2]], logCreator: () => ({ log }) => console.error(JSON.stringify(log)) })

// The consumer is still a member of the group when `use` is called.
async function read(step, groupId, topic, count, { autoCommit = true, use = async () => {} } = {}) {
  const consumer = kafka.consumer({ groupId }) // Its default is read_committed.
  await consumer.connect()
  await consumer.subscribe({ topic, fromBeginning: true })
  const records = []
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error))
    const eachMessage = async ({ partition, message }) => {
      console.log(`${step} ${message.key} ${message.value}`)
      if (records.push({ partition, ...message }) === count) resolve()
    }
    consumer.run({ autoCommit, eachMessage }).catch(reject)
  })
  await use(records)
  await consumer.disconnect()
}

async function produceAndRead(step, from, to) {
  const producer = kafka.producer()
  await producer.connect()
  await producer.send({ topic: 'input', messages: Array.from({ length: to - from }, (_, i) => ({ key: `${from + i}`, value: 'new' })) })
  await producer.disconnect()
  await read(step, 'readers', 'input', to - from)
}

async function copy(records) {
  const producer = kafka.producer({ transactionalId: 'copier', idempotent: true, maxInFlightRequests: 1 })
  await producer.connect()
  const ends = new Map(records.map(({ partition, offset }) => [partition, Number(offset) + 1]))
  const begin = async (value, offsetOf) => {
    const transaction = await producer.transaction()
    await transaction.send({ topic: 'output', messages: records.map(({ key }) => ({ key, value })) })
    if (offsetOf) {
      const partitions = [...ends.keys()].map(partition => ({ partition, offset: `${offsetOf(partition)}` }))
      await transaction.sendOffsets({ consumerGroupId: 'copiers', topics: [{ topic: 'input', partitions }] })
    }
    return transaction
  }
  await (await begin('first', partition => ends.get(partition))).commit()
  await (await begin('aborted', () => 0)).abort()
  await (await begin('last')).commit()
  await producer.disconnect()
}

async function main() {
  await produceAndRead(1, 0, 30)
  await produceAndRead(2, 30, 40)
  await read(3, 'copiers', 'input', 40, { autoCommit: false, use: copy })
  await read(4, 'auditors', 'output', 80)
}

main()
