// Reads the events out of a .nettrace file of version 4 or 5, which is what EventPipe writes. The SDK has no reader.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Text;

sealed record Event(string Provider, int Id, string Name, long Time, byte[] Payload)
{
    // Payloads are packed, and these take the offset of a field in bytes.
    public int Int(int offset) => BitConverter.ToInt32(Payload, offset);
    public long Long(int offset) => BitConverter.ToInt64(Payload, offset);
    public bool Mentions(string text) => Payload.AsSpan().IndexOf(Encoding.Unicode.GetBytes(text)) >= 0;
}

static class NetTrace
{
    // In order of time. A trace that was cut short throws.
    public static Event[] Read(byte[] trace)
    {
        const byte beginObject = 5, endObject = 6, endOfTrace = 1;
        var reader = new BinaryReader(new MemoryStream(trace));
        Check.Equal("Nettrace", Encoding.ASCII.GetString(reader.ReadBytes(8)));
        Check.Equal("!FastSerialization.1", Counted(reader));
        var kinds = new Dictionary<long, Event>();
        var events = new List<Event>();
        for (byte tag; (tag = reader.ReadByte()) != endOfTrace; Check.Equal(endObject, reader.ReadByte()))
        {
            Check.Equal(beginObject, tag);
            reader.ReadBytes(10); // Two tags and two versions.
            string type = Counted(reader);
            Check.Equal(endObject, reader.ReadByte());
            if (type == "Trace")
            {
                reader.ReadBytes(48);
                continue;
            }
            int bytes = reader.ReadInt32();
            reader.BaseStream.Position += -reader.BaseStream.Position & 3;
            byte[] block = reader.ReadBytes(bytes);
            if (type == "MetadataBlock")
            {
                foreach (var record in Records(block))
                {
                    var fields = new BinaryReader(new MemoryStream(record.Payload));
                    kinds[fields.ReadInt32()] = new(Terminated(fields), fields.ReadInt32(), Terminated(fields), 0, []);
                }
            }
            else if (type == "EventBlock")
            {
                events.AddRange(Records(block).Select(each => kinds[each.Kind] with { Time = each.Time, Payload = each.Payload }));
            }
        }
        return events.OrderBy(each => each.Time).ToArray();
    }

    // A record's header has only the fields that differ from the last one's, and starts with a bit for each.
    static IEnumerable<(long Kind, long Time, byte[] Payload)> Records(byte[] block)
    {
        var reader = new BinaryReader(new MemoryStream(block));
        short headerBytes = reader.ReadInt16();
        bool compressed = (reader.ReadInt16() & 1) != 0;
        Check.That(compressed);
        reader.BaseStream.Position = headerBytes;
        long kind = 0, time = 0, bytes = 0;
        while (reader.BaseStream.Position < block.Length)
        {
            byte present = reader.ReadByte();
            int Has(int bit) => present >> bit & 1;
            if (Has(0) == 1) kind = reader.Read7BitEncodedInt64();
            // The sequence number, capturing thread and CPU; the thread; the stack.
            for (int left = 3 * Has(1) + Has(2) + Has(3); left > 0; left--) reader.Read7BitEncodedInt64();
            time += reader.Read7BitEncodedInt64();
            reader.ReadBytes(16 * (Has(4) + Has(5))); // Activities.
            if (Has(7) == 1) bytes = reader.Read7BitEncodedInt64();
            yield return (kind, time, reader.ReadBytes((int)bytes));
        }
    }

    static string Counted(BinaryReader reader) => Encoding.ASCII.GetString(reader.ReadBytes(reader.ReadInt32()));

    static string Terminated(BinaryReader reader)
    {
        var text = new StringBuilder();
        for (ushort unit; (unit = reader.ReadUInt16()) != 0;) text.Append((char)unit);
        return text.ToString();
    }
}
