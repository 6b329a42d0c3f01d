// The GC and GCSettings classes, and the runtime's events.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics.Tracing;
using System.Linq;
using System.Runtime;
using System.Runtime.InteropServices;
using System.Threading;

sealed class Listener : EventListener
{
    readonly ConcurrentQueue<EventWrittenEventArgs> seen = new();

    public Listener(long keywords) => EnableEvents(
        EventSource.GetSources().Single(source => source.Name == "Microsoft-Windows-DotNETRuntime"), EventLevel.Verbose,
        (EventKeywords)keywords);

    protected override void OnEventWritten(EventWrittenEventArgs written) => seen.Enqueue(written);

    // The payloads of the events whose names start so, in whichever version.
    public IEnumerable<Dictionary<string, object>> Named(string name) => seen
        .Where(each => each.EventName.StartsWith(name))
        .Select(each => each.PayloadNames.Zip(each.Payload).ToDictionary());
}

static class Control
{
    static int[] Counts() => [GC.CollectionCount(0), GC.CollectionCount(1), GC.CollectionCount(2)];

    public static void CollectionsAreCounted()
    {
        Check.Equal(2, GC.MaxGeneration);
        for (int generation = 0; generation <= 2; generation++)
        {
            GC.Collect();
            int[] before = Counts();
            TimeSpan paused = GC.GetTotalPauseDuration();
            GC.Collect(generation);
            int[] after = Counts();
            for (int each = 0; each <= 2; each++) Check.Equal(each <= generation ? 1 : 0, after[each] - before[each]);
            Check.That(GC.GetTotalPauseDuration() > paused);
        }
        int full = GC.CollectionCount(2);
        GC.Collect(2, GCCollectionMode.Optimized);
        Check.Equal(full, GC.CollectionCount(2));
    }

    // Only a reference that moves while marking runs holds each payload, so a missed store loses one.
    public static void BackgroundCollectionsSeeStoresAndClearWeakReferences()
    {
        const int count = 100_000;
        object[][] holders = Enumerable.Range(0, count).Select(index => new object[] { $"{index}" }).ToArray();
        WeakReference weak = null;
        Check.Apart(() => weak = new(Check.Sink = new object()));
        Check.Compact();
        Check.Compact();
        Check.Sink = null;
        var random = new Random(1);
        for (int cycle = 0; cycle < 3; cycle++)
        {
            long before = GC.GetGCMemoryInfo(GCKind.Background).Index;
            int full = GC.CollectionCount(2);
            long askedAfter = -1;
            GCMemoryInfo info = default;
            Check.Eventually(() =>
            {
                // A blocking collection may take a background one's place, as when the process seems idle.
                long blocking = GC.GetGCMemoryInfo(GCKind.FullBlocking).Index;
                if (askedAfter != blocking) GC.Collect(2, GCCollectionMode.Forced, blocking: false);
                askedAfter = blocking;
                Check.Churn(50_000);
                for (int swap = 0; swap < 2000; swap++)
                {
                    object[] left = holders[random.Next(count)], right = holders[random.Next(count)];
                    (left[0], right[0]) = (right[0], left[0]);
                }
                info = GC.GetGCMemoryInfo(GCKind.Background);
                // The stock collector can show a new index before the rest of the record.
                bool whole = Check.OnHarrow || (info.Concurrent && info.Generation == 2 && !weak.IsAlive);
                return info.Index > before && whole;
            });
            Check.That(info.Concurrent);
            Check.Equal(2, info.Generation);
            Check.That(!Check.OnHarrow || info.PauseDurations[1] > TimeSpan.Zero);
            Check.That(GC.CollectionCount(2) > full && !weak.IsAlive);
        }
        Check.Equal((long)count * (count - 1) / 2, holders.Sum(holder => long.Parse((string)holder[0])));
    }

    public static void ObjectsAge()
    {
        GC.Collect();
        object small = new();
        Check.Equal(0, GC.GetGeneration(small));
        Check.Equal(2, GC.GetGeneration(new byte[85_000]));
        Check.Equal(2, GC.GetGeneration(GC.AllocateArray<byte>(1, pinned: true)));
        Check.Eventually(() =>
        {
            GC.Collect();
            return GC.GetGeneration(small) == 2;
        });
    }

    public static void AllocatedBytesAreExact()
    {
        Action[] allocations =
        [
            () => Check.Churn(128 * 10_000), () => Check.Sink = new byte[128 * 10_000 - 24],
            () =>
            {
                for (int made = 0; made < 10_000; made++) Check.Sink = GC.AllocateArray<byte>(104, pinned: true);
            },
        ];
        foreach (Action allocate in allocations)
        {
            allocate();
            long total = GC.GetTotalAllocatedBytes(precise: true), own = GC.GetAllocatedBytesForCurrentThread();
            allocate();
            GC.Collect(0);
            // The stock collector counts some padding too.
            Check.Within(1_280_000, GC.GetAllocatedBytesForCurrentThread() - own, Check.OnHarrow ? 1_280_000 : 1_600_000);
            Check.Within(1_280_000, GC.GetTotalAllocatedBytes(precise: true) - total, 1_700_000);
        }

        long before = GC.GetTotalAllocatedBytes(precise: true);
        for (int round = 0; round < 20; round++)
        {
            var thread = new Thread(() => Check.Churn(128 * 500));
            thread.Start();
            thread.Join();
        }
        Check.Within(1_280_000, GC.GetTotalAllocatedBytes(precise: true) - before, 1_500_000);
    }

    public static void MemoryInfoDescribesTheLastCollection()
    {
        Check.Sink = null;
        long before = GC.GetTotalMemory(forceFullCollection: true);
        byte[] large = new byte[10 << 20];
        Check.Within(9 << 20, GC.GetTotalMemory(forceFullCollection: true) - before, 11 << 20);

        Check.Compact();
        GC.Collect(0);
        GCMemoryInfo full = GC.GetGCMemoryInfo(GCKind.FullBlocking), young = GC.GetGCMemoryInfo(GCKind.Ephemeral);
        Check.That(full.Generation == 2 && full.Compacted && !full.Concurrent && full.PauseDurations[0] > TimeSpan.Zero);
        Check.That(young.Generation == 0 && young.Index == full.Index + 1);
        Check.Equal(young.Index, GC.GetGCMemoryInfo().Index);
        Check.Equal(young.Index, GC.CollectionCount(0));
        Check.Within(large.Length, full.GenerationInfo[3].SizeAfterBytes, full.HeapSizeBytes);
        Check.Within(large.Length, full.PromotedBytes, full.TotalCommittedBytes);
        Check.Within(1, full.MemoryLoadBytes, full.TotalAvailableMemoryBytes);
        Check.Within(1, full.HighMemoryLoadThresholdBytes, full.TotalAvailableMemoryBytes);
        GC.KeepAlive(large);
        GC.RefreshMemoryLimit();
        using var failPoint = new MemoryFailPoint(1);
    }

    sealed class Finalizable
    {
        ~Finalizable() => Check.Sink = null;
    }

    public static void MemoryInfoCountsPinsAndFinalizers()
    {
        Check.CollectAndFinalize();
        GCHandle[] pins = Enumerable.Range(0, 100).Select(_ => GCHandle.Alloc(new byte[8], GCHandleType.Pinned)).ToArray();
        Check.Apart(() => GC.KeepAlive(Enumerable.Range(0, 300).Select(_ => new Finalizable()).ToArray()));
        GC.Collect();
        GCMemoryInfo info = GC.GetGCMemoryInfo(GCKind.FullBlocking);
        Check.Within(100, info.PinnedObjectsCount, 200);
        Check.Within(300, info.FinalizationPendingCount, 400);
        foreach (GCHandle pin in pins) pin.Free();
        GC.WaitForPendingFinalizers();
    }

    public static void AnAggressiveCollectionGivesMemoryBack()
    {
        Check.Apart(() => Check.Sink = Enumerable.Range(0, 60).Select(_ => new byte[1 << 20]).ToArray());
        GC.Collect();
        long committed = GC.GetGCMemoryInfo().TotalCommittedBytes;
        Check.Sink = null;
        GC.Collect(2, GCCollectionMode.Aggressive, blocking: true, compacting: true);
        GC.Collect(0);
        Check.Within(0, GC.GetGCMemoryInfo().TotalCommittedBytes, committed - (40 << 20));
    }

    public static void ModesAreKept()
    {
        GCLatencyMode first = GCSettings.LatencyMode;
        foreach (GCLatencyMode mode in new[] { GCLatencyMode.Batch, GCLatencyMode.SustainedLowLatency, first })
        {
            GCSettings.LatencyMode = mode;
            Check.Equal(mode, GCSettings.LatencyMode);
        }
        GCSettings.LargeObjectHeapCompactionMode = GCLargeObjectHeapCompactionMode.CompactOnce;
        Check.Equal(GCLargeObjectHeapCompactionMode.CompactOnce, GCSettings.LargeObjectHeapCompactionMode);
        GC.Collect();
        Check.Equal(GCLargeObjectHeapCompactionMode.Default, GCSettings.LargeObjectHeapCompactionMode);
    }

    public static void NoGcRegionsHold()
    {
        Check.Throws<InvalidOperationException>(GC.EndNoGCRegion);
        // The stock collector tries, and can start no region afterwards.
        if (Check.OnHarrow) Check.Throws<ArgumentOutOfRangeException>(() => GC.TryStartNoGCRegion(1L << 50));
        Check.That(GC.TryStartNoGCRegion(16 << 20));
        int before = GC.CollectionCount(0);
        Check.Equal(GCLatencyMode.NoGCRegion, GCSettings.LatencyMode);
        Check.Throws<InvalidOperationException>(() => GCSettings.LatencyMode = GCLatencyMode.Batch);
        Check.Churn(12 << 20);
        Check.Sink = new byte[2 << 20];
        Check.Equal(before, GC.CollectionCount(0));
        GC.EndNoGCRegion();

        Check.That(GC.TryStartNoGCRegion(8 << 20, lohSize: 4 << 20));
        before = GC.CollectionCount(0);
        Check.Churn(3 << 20);
        Check.Sink = new byte[3 << 20];
        Check.Equal(before, GC.CollectionCount(0));
        Check.Throws<InvalidOperationException>(() => GC.TryStartNoGCRegion(1 << 20));
        GC.Collect();
        Check.Throws<InvalidOperationException>(GC.EndNoGCRegion);

        Check.That(GC.TryStartNoGCRegion(1 << 20));
        while (GCSettings.LatencyMode == GCLatencyMode.NoGCRegion) Check.Churn(1 << 20);
        Check.Throws<InvalidOperationException>(GC.EndNoGCRegion);
    }

    public static void ANoGcRegionCallsBack()
    {
        using var called = new ManualResetEventSlim();
        Check.Throws<InvalidOperationException>(() => GC.RegisterNoGCRegionCallback(1 << 20, called.Set));
        Check.That(GC.TryStartNoGCRegion(32 << 20));
        GC.RegisterNoGCRegionCallback(8 << 20, called.Set);
        Check.Throws<InvalidOperationException>(() => GC.RegisterNoGCRegionCallback(8 << 20, called.Set));
        Check.Churn(1 << 20);
        GC.WaitForPendingFinalizers();
        Check.That(!called.IsSet);
        Check.Churn(12 << 20);
        Check.Eventually(() => called.IsSet);
        GC.EndNoGCRegion();
    }

    public static void AFullCollectionIsAnnounced()
    {
        Check.Equal(GCNotificationStatus.NotApplicable, GC.WaitForFullGCApproach(0));
        GCLatencyMode mode = GCSettings.LatencyMode;
        GCSettings.LatencyMode = GCLatencyMode.Batch;
        GC.Collect();
        GC.RegisterForFullGCNotification(50, 50);
        Check.Equal(GCNotificationStatus.Timeout, GC.WaitForFullGCApproach(1));
        while (GC.WaitForFullGCApproach(0) != GCNotificationStatus.Succeeded) Check.Sink = new byte[200_000];
        while (GC.WaitForFullGCComplete(0) != GCNotificationStatus.Succeeded) Check.Sink = new byte[200_000];

        GC.Collect();
        GCNotificationStatus status = default;
        var waiter = new Thread(() => status = GC.WaitForFullGCApproach());
        waiter.Start();
        GC.CancelFullGCNotification();
        waiter.Join();
        // The second if it began to wait too late.
        Check.That(status is GCNotificationStatus.Canceled or GCNotificationStatus.NotApplicable);
        GCSettings.LatencyMode = mode;
    }

    public static void MemoryPressureCollects()
    {
        int before = GC.CollectionCount(2);
        long added = 0;
        Check.Eventually(() =>
        {
            GC.AddMemoryPressure(100 << 20);
            added += 100 << 20;
            return GC.CollectionCount(2) > before;
        });
        GC.RemoveMemoryPressure(added);
    }

    public static void ListenersSeeCollections()
    {
        using var listener = new Listener(keywords: 1);
        Check.Churn(1 << 20);
        // The stock collector blocks if the heap is small.
        Check.Sink = new byte[10 << 20];
        GC.Collect();
        GC.Collect(2, GCCollectionMode.Forced, blocking: false);
        // Induced and blocking, and then in the background.
        Check.Eventually(() => HasEnded(start => start["Reason"].Equals(1U) && start["Type"].Equals(0U)));
        Check.Eventually(() => HasEnded(start => start["Type"].Equals(1U)));
        Check.Eventually(() => listener.Named("GCHeapStats").Any(stats => (ulong)stats["GenerationSize2"] > 0));
        Check.Eventually(() => listener.Named("GCAllocationTick").Any(tick => tick["TypeName"].Equals("System.Byte[]")));

        bool HasEnded(Func<Dictionary<string, object>, bool> started) => listener.Named("GCStart")
            .Where(start => start["Depth"].Equals(2U) && started(start))
            .Any(start => listener.Named("GCEnd").Any(end => end["Count"].Equals(start["Count"]) && end["Depth"].Equals(2U)));
    }
}
