// Runs the directed tests: the public methods of the classes below. They hold on the stock collector too.
//
//   dotnet Directed.dll harrow|stock [NAME...]      a class or a method; with none, all but Special
using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Runtime;

static class Directed
{
    static int Main(string[] arguments)
    {
        Check.CollectorIs(arguments[0]);
        string[] names = arguments.Length > 1 ? arguments[1..] : [nameof(Objects), nameof(Lifetimes), nameof(Control)];
        MethodInfo[] tests = new[] { typeof(Objects), typeof(Lifetimes), typeof(Control), typeof(Special) }
            .SelectMany(group => group.GetMethods(BindingFlags.Public | BindingFlags.Static))
            .Where(test => names.Contains(test.Name) || names.Contains(test.DeclaringType.Name))
            .ToArray();
        Check.That(tests.Length > 0);
        int failures = 0;
        foreach (MethodInfo test in tests)
        {
            Console.WriteLine(test.Name);
            try { test.CreateDelegate<Action>()(); }
            catch (Exception error)
            {
                Console.Error.WriteLine($"{test.Name} FAILED: {error}");
                failures++;
            }
        }
        return failures == 0 ? 0 : 1;
    }
}

// Tests that each need a process with settings of its own.
static class Special
{
    // Under a limit of 64 MiB.
    public static void RunsOutOfMemoryAndRecovers()
    {
        Check.Equal(64L << 20, GC.GetGCMemoryInfo().TotalAvailableMemoryBytes);
        Check.Throws<OutOfMemoryException>(() => Check.Sink = new byte[100 << 20]);
        foreach ((int size, bool pinned) in new[] { (1000, false), (1 << 20, false), (1000, true), (1000, false) })
        {
            var kept = new List<byte[]>(100_000);
            Check.Throws<OutOfMemoryException>(() =>
            {
                while (true) kept.Add(GC.AllocateArray<byte>(size, pinned));
            });
            long held = (long)kept.Count * size;
            kept.Clear();
            Check.Within(32 << 20, held, 64 << 20);
            GC.Collect(2, GCCollectionMode.Aggressive, blocking: true, compacting: true);
        }
    }

    public static void PrintsSettings()
    {
        foreach ((string name, object value) in GC.GetConfigurationVariables()) Console.WriteLine($"{name}={value}");
    }

    // In workstation mode, since server mode has no such latency mode.
    public static void LowLatencyPutsOffFullCollections()
    {
        GCSettings.LatencyMode = GCLatencyMode.LowLatency;
        Check.Equal(GCLatencyMode.LowLatency, GCSettings.LatencyMode);
        int full = GC.CollectionCount(2);
        for (int made = 0; made < 1000; made++) Check.Sink = new byte[200_000];
        Check.Equal(full, GC.CollectionCount(2));
        GCSettings.LatencyMode = GCLatencyMode.Batch;
        for (int made = 0; made < 1000; made++) Check.Sink = new byte[200_000];
        Check.That(GC.CollectionCount(2) > full);
    }

    public static void RefusesANewLimit()
    {
        AppContext.SetData("GCHeapHardLimit", 200UL << 20);
        Check.Throws<InvalidOperationException>(GC.RefreshMemoryLimit);
    }

    public static void SurvivesAHeapDump()
    {
        using var listener = new Listener(keywords: 0x1 | 0x100000 | 0x800000);
        Check.AfterEachKind(() => { });
        Check.Eventually(() => listener.Named("GCEnd").Any());
    }
}
