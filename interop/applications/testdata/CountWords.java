import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;

/**
 * Counts the values of the topic "words", and writes each new count to "counts".
 * The arguments are the broker's address and a directory for the state store.
 */
public class CountWords {
    public static void main(String[] arguments) {
        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("state.dir", arguments[1]);
        settings.put("application.id", "count-words");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Without a cache every count is written, so one that is skipped or repeated shows.
        settings.put("statestore.cache.max.bytes", 0);
        // A static member takes its predecessor's place without waiting for the session to end.
        settings.put("main.consumer.group.instance.id", "only");

        var builder = new StreamsBuilder();
        builder.<String, String>stream("words")
                .groupBy((key, word) -> word)
                .count(Materialized.as("totals"))
                .toStream()
                .mapValues(count -> count.toString())
                .to("counts");

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }
}
